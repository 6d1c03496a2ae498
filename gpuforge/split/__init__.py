"""`split`: rewrites a recipe of one package into a core and optional outputs, by what each file needs."""
