from .directed import dtf as dtf
