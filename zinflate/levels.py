"""The level of the intervals that results print."""

Z_95 = 1.959963984540054
