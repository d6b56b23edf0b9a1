/* A square plate, held cold at its edges, cools for a fixed time.
 *
 *   heat time SIZE     prints the seconds for one simulation, as Pacebot reads them
 *   heat check SIZE    exits with 1 if the result is not the analytic one
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define STEPS 1000
#define DURATION 0.01
#define LARGEST 150 /* beyond this size, a step is too long to be stable */
#define REPEATS 5

static double grids[2][LARGEST + 1][LARGEST + 1];

/* Returns the temperature at the centre, which starts at 1. */
static double simulate(int size) {
    double gain = DURATION / STEPS * size * size;
    for (int y = 1; y < size; y++)
        for (int x = 1; x < size; x++)
            grids[0][y][x] = sin(M_PI * x / size) * sin(M_PI * y / size);
    for (int step = 0; step < STEPS; step++) {
        double(*old)[LARGEST + 1] = grids[step % 2], (*next)[LARGEST + 1] = grids[1 - step % 2];
        for (int y = 1; y < size; y++)
            for (int x = 1; x < size; x++) {
                double around = old[y - 1][x] + old[y + 1][x] + old[y][x - 1] + old[y][x + 1];
                next[y][x] = old[y][x] + gain * (around - 4 * old[y][x]);
            }
    }
    return grids[STEPS % 2][size / 2][size / 2];
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int count, char **arguments) {
    int size = count == 3 ? atoi(arguments[2]) : 0;
    if (size < 2 || size > LARGEST || size % 2) {
        fprintf(stderr, "usage: heat time|check SIZE, with an even SIZE up to %d\n", LARGEST);
        return 2;
    }
    double centre = simulate(size); /* also warms the caches */
    if (strcmp(arguments[1], "check") == 0) {
        double expected = exp(-2 * M_PI * M_PI * DURATION);
        printf("the centre is at %.5f and should be at %.5f\n", centre, expected);
        return !(fabs(centre - expected) < 1e-3);
    }
    double start = now();
    for (int repeat = 0; repeat < REPEATS; repeat++)
        centre = simulate(size);
    printf("{\"pacebot\": {\"seconds\": %g}}\n", (now() - start) / REPEATS);
    return !isfinite(centre);
}
