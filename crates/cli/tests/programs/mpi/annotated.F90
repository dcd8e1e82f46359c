program annotated
  use mpi
  use rankscope
  implicit none
  character(20) :: padded = "halo"
  integer :: error

  call MPI_Init(error)
  call rankscope_step()
  call rankscope_push(padded)
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call rankscope_pop()
  call rankscope_mark("done")
  call rankscope_counter("residual", 0.5d0)
  call rankscope_step()
  call rankscope_pause()
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call rankscope_resume()
  call MPI_Pcontrol(0)
  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Pcontrol(1)
  call MPI_Finalize(error)
end program
