"""The models as stateful list processors, with the arguments and results of R's catlearn.

`st` is a dict of parameters and state. `tr` has one row for each trial: `ctrl`, any optional
columns, then the model's own. It may be an array, a data frame or the path of a file.

References:
    Wills, O'Connell, Edmunds & Inkster (2017), *Psychology of Learning and Motivation* 66, 79-115.
"""
