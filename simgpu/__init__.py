"""Write GPU host code once, test it with no GPU, run it on one by changing a flag."""
