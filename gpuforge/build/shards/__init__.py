"""Spreads one compile over several machines, which hand their objects on through ccache's storage."""
