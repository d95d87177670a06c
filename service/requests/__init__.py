"""Samples, predictions, exports and previews, which any worker makes on its CPU, even as it trains.

`asking` adds a request's row, `claims` lends it to a worker, and `answers` hands out the result.
"""
