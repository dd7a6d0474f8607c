"""The pages about single requests and their parser failures."""
