/* Squared error of three Gaussian peaks and a constant, with its gradient, in one pass. */
#include <math.h>

double fit_large(long n, const double *restrict p, const double *restrict x,
                 const double *restrict y, double *restrict gradient)
{
    const double inverse_width[3] = {1 / p[2], 1 / p[5], 1 / p[8]};
    double loss = 0, sums[10] = {0};

    for (long i = 0; i < n; i++) {
        double z[3], peak[3], residual = p[9] - y[i];
#pragma GCC unroll 3
        for (int k = 0; k < 3; k++) {
            z[k] = (x[i] - p[3 * k + 1]) * inverse_width[k];
            peak[k] = exp(-0.5 * z[k] * z[k]);
            residual += p[3 * k] * peak[k];
        }
        loss += residual * residual;
        sums[9] += residual;
#pragma GCC unroll 3
        for (int k = 0; k < 3; k++) {
            const double weight = residual * peak[k];
            sums[3 * k] += weight;
            sums[3 * k + 1] += weight * z[k];
            sums[3 * k + 2] += weight * z[k] * z[k];
        }
    }

    for (int k = 0; k < 3; k++) {
        const double scale = 2 * p[3 * k] * inverse_width[k];
        gradient[3 * k] = 2 * sums[3 * k];
        gradient[3 * k + 1] = scale * sums[3 * k + 1];
        gradient[3 * k + 2] = scale * sums[3 * k + 2];
    }
    gradient[9] = 2 * sums[9];
    return loss;
}
