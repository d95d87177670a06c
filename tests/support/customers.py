"""A customer table, with people in it and rules between its columns."""

import numpy as np
import pandas as pd
from faker import Faker

CITIES = ["Aston", "Brook", "Cliff", "Dale", "Eden", "Ford", "Glen", "Heath"]
PERSONAL = ["customer", "who", "contact", "number", "home", "remark"]


def customers(count=600):
    """No header but `customer` hints that its column is personal."""
    random, faker = np.random.default_rng(0), Faker("en_US")
    faker.seed_instance(0)
    zips, age = random.integers(24, size=count), random.integers(18, 85, count)
    signup = np.datetime64("2019-01-01") + random.integers(1500, size=count)
    last = np.datetime64("2023-06-01") - random.integers(1500, size=count)
    last = np.where(last < signup, signup + random.integers(90, size=count), last)
    price, quantity = random.lognormal(2 + age / 50, 0.4).round(2), random.integers(1, 7, count)
    return pd.DataFrame(
        {
            "customer": [f"C-{n:06}" for n in random.choice(10**6, count, replace=False)],
            "who": [faker.name() for _ in range(count)],
            "contact": [faker.unique.email() for _ in range(count)],
            "number": [faker.numerify("(###) ###-####") for _ in range(count)],
            "home": [faker.street_address() for _ in range(count)],
            "zip": 10_000 + 937 * zips,
            "city": np.array(CITIES)[zips // 3],
            "region": np.where(random.random(count) < 0.1 + 0.8 * (age > 50), "north", "south"),
            "age": age,
            "signup": signup.astype(str),
            "last_order": last.astype(str),
            "delivered": (last + random.integers(1, 5, count)).astype(str),
            "price": price,
            "quantity": quantity,
            "total": (price * quantity).round(2),
            "remark": [faker.sentence() if random.random() < 0.5 else "" for _ in range(count)],
        }
    )


def assert_keeps_the_rules(rows, real):
    assert (rows.signup <= rows.last_order).all()
    assert (rows.last_order <= rows.delivered).all()
    np.testing.assert_allclose(rows.total, rows.price * rows.quantity, atol=0.005)
    pairs = [set(zip(it.zip, it.city, strict=True)) for it in (rows, real)]
    assert pairs[0] <= pairs[1]
    assert rows.customer.is_unique
    assert rows.contact.is_unique
