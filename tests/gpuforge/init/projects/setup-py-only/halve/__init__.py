__version__ = "2.1-rc1+local"
