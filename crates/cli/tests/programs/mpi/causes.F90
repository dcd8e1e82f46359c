! The same as causes.c, for the faults that Fortran can have by itself.
module faults
  use iso_c_binding
  use mpi
  use omp_lib
  implicit none
  integer :: milliseconds
  real(8), volatile :: sink
  interface
    subroutine usleep(time) bind(c)
      import
      integer(c_int), value :: time
    end subroutine
    subroutine fsync(file) bind(c)
      import
      integer(c_int), value :: file
    end subroutine
  end interface
contains
  subroutine spin(time)
    real(8) :: time, start, now
    integer :: number
    call cpu_time(start)
    now = start
    do while (1000 * (now - start) < time)
      do number = 1, 20000
        sink = sink + number
      end do
      call cpu_time(now)
    end do
  end subroutine

  subroutine extra_work()
    call spin(real(milliseconds, 8))
  end subroutine

  subroutine take_a_nap()
    call usleep(1000 * milliseconds)
  end subroutine

  subroutine write_dump()
    real(8), save :: block(131072)
    real(8) :: start
    integer :: unit
    open (newunit=unit, file='dump.bin', access='stream')
    start = omp_get_wtime()
    do while (1000 * (omp_get_wtime() - start) < milliseconds)
      write (unit, pos=1) block
      flush (unit)
      call fsync(fnum(unit))
    end do
    close (unit)
  end subroutine

  ! The C library gives back so large an array at once.
  subroutine touch_fresh_pages()
    real(8), allocatable :: scratch(:)
    real(8) :: start
    start = omp_get_wtime()
    do while (1000 * (omp_get_wtime() - start) < milliseconds)
      allocate (scratch(5000000))
      scratch(1:500000:512) = 1
      deallocate (scratch)
    end do
  end subroutine

  subroutine threaded_loop(extra)
    integer :: extra
    !$omp parallel num_threads(3)
    call usleep(4000 + merge(1000 * extra, 0, omp_get_thread_num() == 2))
    !$omp end parallel
  end subroutine

  subroutine global_sum()
    real(8) :: value
    integer :: error
    value = 1
    call MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  end subroutine

  subroutine density(fault)
    character(*) :: fault
    call spin(merge(real(milliseconds, 8), 0.5d0, fault == 'busy'))
    if (fault /= 'busy') call usleep(4000)
    call global_sum()
  end subroutine

  subroutine forces(fault, has_it)
    character(*) :: fault
    logical :: has_it
    if (fault == 'threads') call threaded_loop(merge(milliseconds, 0, has_it))
    if (has_it .and. fault == 'work') call extra_work()
    if (has_it .and. fault == 'fsync') call write_dump()
    if (has_it .and. fault == 'faults') call touch_fresh_pages()
    if (has_it .and. fault == 'sleep') call take_a_nap()
    call global_sum()
  end subroutine
end module

program causes
  use faults
  implicit none
  character(16) :: fault, word
  integer :: rank, culprit, provided, step, error
  call get_command_argument(1, fault)
  call get_command_argument(2, word)
  read (word, *) culprit
  call get_command_argument(3, word)
  read (word, *) milliseconds
  call MPI_Init_thread(MPI_THREAD_FUNNELED, provided, error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  do step = 1, 24
    call density(fault)
    call forces(fault, rank == culprit)
  end do
  call MPI_Finalize(error)
end program
