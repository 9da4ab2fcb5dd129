/* Each rank prints its host and the sum of all ranks' numbers. An argument then holds it there. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, sum;
    char host[256] = "";
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    gethostname(host, sizeof host - 1);
    dprintf(STDOUT_FILENO, "%s:%d\n", host, sum);
    if (argc > 1)
        pause();
    return MPI_Finalize();
}
