"""`own_data` on published tables, beside linear baselines. See docs/data.md."""

EXPERIMENTS = ("published",)
