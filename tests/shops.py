import numpy as np
import pandas as pd


def shops(rows=300):
    """Three shops, whose sales follow two of four columns and each have a level of their own."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 4)).round(3), columns=["price", "rain", "wind", "noise"])
    level = np.arange(rows) % 3
    sales = 95 - 20 * table.price + 15 * (table.rain > 0) + 5 * level + random.normal(size=rows)
    return table.assign(shop=np.array(["east", "north", "west"])[level], sales=sales.round(2))
