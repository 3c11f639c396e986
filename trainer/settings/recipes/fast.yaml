# Our best recipe, which is also what you get with none.
format: 2
defaults: fast
