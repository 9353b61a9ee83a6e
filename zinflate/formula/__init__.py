"""Formulas as in R and brms. Nothing in a formula is ever passed to `eval`.

formula = parse("y ~ a * b + offset(log(days)) + (1 | id)")    # syntax.py
rows = Rows(frame)                                             # rows.py
rows = rows.where(~rows.missing(columns_of(formula.fixed)))    # one mask for all of a model's parts
design, matrix = Design.learn(formula.fixed, rows)             # design.py; matrix is (columns, rows)
design.matrix(Rows(new_frame))                                 # the same columns for new data

grammar.py reads R's expressions, terms.py expands them into terms, and expressions.py computes each variable.
spellings.py turns `cbind`, `.`, `|` and glmmTMB's families into this package's arguments.
"""
