"""How far a result may be from the reference's: the comparators, and the allowances behind them."""
