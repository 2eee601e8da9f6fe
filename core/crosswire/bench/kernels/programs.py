"""Ten ordinary kernels, as a user would write them. Each writes its last array or returns a sum."""
# mypy: ignore-errors

import math

import crosswire as cw


def escape_times(c, limit, out):
    for i, j in cw.parallel(c.shape[0], c.shape[1]):
        z, n = c[i, j], 0
        while n < limit and z.real * z.real + z.imag * z.imag < 4:
            z, n = z * z + c[i, j], n + 1
        out[i, j] = n


def heat_step(u, rate, out):
    for i, j in cw.parallel(range(1, u.shape[0] - 1), range(1, u.shape[1] - 1)):
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        out[i, j] = u[i, j] + rate * (around - 4 * u[i, j])


def blur(image, weights, out):
    height, width = image.shape
    for i, j in cw.parallel(height, width):
        total = 0.0
        for k in range(-2, 3):
            for m in range(-2, 3):
                row, column = min(max(i + k, 0), height - 1), min(max(j + m, 0), width - 1)
                total += weights[k + 2, m + 2] * image[row, column]
        out[i, j] = total


def option_prices(price, strike, years, rate, volatility, out):
    for i in cw.parallel(len(price)):
        spread = volatility * math.sqrt(years[i])
        d = (math.log(price[i] / strike[i]) + rate * years[i]) / spread + 0.5 * spread
        high = 0.5 + 0.5 * math.erf(d * 0.7071067811865476)
        low = 0.5 + 0.5 * math.erf((d - spread) * 0.7071067811865476)
        out[i] = price[i] * high - strike[i] * math.exp(-rate * years[i]) * low


def forces(places, masses, out):
    for i in cw.parallel(len(places)):
        x, y, z = 0.0, 0.0, 0.0
        for j in range(len(places)):
            dx = places[j, 0] - places[i, 0]
            dy = places[j, 1] - places[i, 1]
            dz = places[j, 2] - places[i, 2]
            squared = dx * dx + dy * dy + dz * dz + 0.01
            pull = masses[j] / (squared * math.sqrt(squared))
            x, y, z = x + pull * dx, y + pull * dy, z + pull * dz
        out[i, 0], out[i, 1], out[i, 2] = x, y, z


def nearest_centres(points, centres, out):
    for i in cw.parallel(len(points)):
        best, least = 0, math.inf
        for k in range(len(centres)):
            distance = 0.0
            for axis in range(points.shape[1]):
                distance += (points[i, axis] - centres[k, axis]) ** 2
            if distance < least:
                best, least = k, distance
        out[i] = best


def sparse_product(starts, columns, values, x, out):
    for i in cw.parallel(len(out)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        out[i] = total


def histogram(x, out):
    for i in cw.parallel(len(x)):
        cw.atomic_add(out, min(int(x[i] * len(out)), len(out) - 1), 1)


def standardised_rows(x, out):
    width = x.shape[1]
    for i in cw.parallel(len(x)):
        total, squares = 0.0, 0.0
        for j in range(width):
            total += x[i, j]
            squares += x[i, j] * x[i, j]
        mean = total / width
        scale = 1 / math.sqrt(squares / width - mean * mean)
        for j in range(width):
            out[i, j] = (x[i, j] - mean) * scale


def squared_error(x, y):
    total = 0.0
    for i in cw.parallel(len(x)):
        total += (x[i] - y[i]) ** 2
    return total
