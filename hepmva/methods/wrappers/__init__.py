"""Options that apply to any learner, by fitting it on modified training sets. `fitting.py` lists them."""
