"""The scripts behind the figures in docs/performance.md, which lists their commands.

`harness` has the shared data and timing code, and `baselines` the implementations that Stichos is compared with.
Every other sub-package measures one part of the product.
"""
