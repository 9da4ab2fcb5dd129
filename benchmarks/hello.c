/* Each rank says hello, once all of them have arrived. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Barrier(MPI_COMM_WORLD);
    printf("hello from one of %d\n", ranks);
    return MPI_Finalize();
}
