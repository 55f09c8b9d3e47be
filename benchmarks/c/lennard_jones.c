/* Lennard-Jones energy and its gradient: each pair once, with vectors along the atoms. */
#include <stdlib.h>

static double all_pairs(long n, const double *restrict x, const double *restrict y,
                        const double *restrict z, double *restrict gx, double *restrict gy,
                        double *restrict gz)
{
    double energy = 0;
    for (long i = 0; i < n; i++) {
        double sx = 0, sy = 0, sz = 0;
        for (long j = 0; j < i; j++) {
            const double dx = x[i] - x[j], dy = y[i] - y[j], dz = z[i] - z[j];
            const double inverse2 = 1 / (dx * dx + dy * dy + dz * dz);
            const double inverse6 = inverse2 * inverse2 * inverse2;
            const double slope = (24 - 48 * inverse6) * inverse6 * inverse2;
            energy += inverse6 * (inverse6 - 1);
            sx += slope * dx, sy += slope * dy, sz += slope * dz;
            gx[j] -= slope * dx, gy[j] -= slope * dy, gz[j] -= slope * dz;
        }
        gx[i] += sx, gy[i] += sy, gz[i] += sz;
    }
    return 4 * energy;
}

double lennard_jones(long n, const double *r, double *gradient)
{
    double *columns = calloc(6 * n, sizeof(double)), *sums = columns + 3 * n;
    for (long i = 0; i < n; i++)
        for (int k = 0; k < 3; k++)
            columns[k * n + i] = r[3 * i + k];

    const double energy =
        all_pairs(n, columns, columns + n, columns + 2 * n, sums, sums + n, sums + 2 * n);

    for (long i = 0; i < n; i++)
        for (int k = 0; k < 3; k++)
            gradient[3 * i + k] = sums[k * n + i];
    free(columns);
    return energy;
}
