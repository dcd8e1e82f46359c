! The same calls through mpif.h, -DUSE_MPI or -DUSE_MPI_F08. On 2 ranks.
! Each line notes its own call in a ledger of the format of ledger.h.
!
! With the modules, gfortran 12 gives some calls the line of the construct around them, so those
! have an `if` of their own.

#ifdef USE_MPI_F08
#define HANDLE(kind) type(kind)
#define STATUS(name) type(MPI_Status) :: name
#define SOURCE_OF(status) status%MPI_SOURCE
#else
#define HANDLE(kind) integer
#define STATUS(name) integer :: name(MPI_STATUS_SIZE)
#define SOURCE_OF(status) status(MPI_SOURCE)
#endif
#define DID(name, sent, received) call note_call(name, __LINE__, sent, received)

program bindings
#if defined USE_MPI_F08
  use mpi_f08
#elif defined USE_MPI
  use mpi
#endif
  implicit none
#if !defined USE_MPI_F08 && !defined USE_MPI
  include 'mpif.h'
#endif
  integer :: me, peer, ledger, error
  double precision :: outgoing(100) = 0, incoming(100)
  character(32) :: path
  logical :: always = .true.

  if (always) call MPI_Init(error); call open_ledger(); DID('MPI_Init', 0, 0)
  call point_to_point()
  call requests()
  call collectives()
  call communicators()
  if (always) call MPI_Finalize(error); DID('MPI_Finalize', 0, 0)

contains

  subroutine point_to_point()
    STATUS(status)
    if (me == 0) then
      call MPI_Send(outgoing, 5, MPI_DOUBLE_PRECISION, 1, 0, MPI_COMM_WORLD, error); DID('MPI_Send', 40, 0)
      call MPI_Ssend(outgoing, 3, MPI_DOUBLE_PRECISION, 1, 0, MPI_COMM_WORLD, error); DID('MPI_Ssend', 24, 0)
      call note_message(40)
      call note_message(24)
    else
      call MPI_Recv(incoming, 100, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, status, error); DID('MPI_Recv', 0, 40)
      if (SOURCE_OF(status) /= 0) error stop 'wrong status'
      call MPI_Recv(incoming, 100, MPI_DOUBLE_PRECISION, 0, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error); DID('MPI_Recv', 0, 24)
    end if
  end subroutine

  subroutine requests()
    HANDLE(MPI_Request) :: pending(2)
    logical :: done
    integer :: round, which
    do round = 1, 3
      call MPI_Irecv(incoming, 100, MPI_DOUBLE_PRECISION, peer, 0, MPI_COMM_WORLD, pending(1), error); DID('MPI_Irecv', 0, 8 * round)
      call MPI_Isend(outgoing, round, MPI_DOUBLE_PRECISION, peer, 0, MPI_COMM_WORLD, pending(2), error); DID('MPI_Isend', 8 * round, 0)
      call note_message(8 * round)
      if (round == 1) then
        call MPI_Waitall(2, pending, MPI_STATUSES_IGNORE, error); DID('MPI_Waitall', 0, 0)
      else if (round == 2) then
        call MPI_Waitany(2, pending, which, MPI_STATUS_IGNORE, error); DID('MPI_Waitany', 0, 0)
        call MPI_Waitany(2, pending, which, MPI_STATUS_IGNORE, error); DID('MPI_Waitany', 0, 0)
      else
        done = .false.
        do while (.not. done)
          if (always) call MPI_Test(pending(1), done, MPI_STATUS_IGNORE, error); DID('MPI_Test', 0, 0)
        end do
        if (always) call MPI_Wait(pending(2), MPI_STATUS_IGNORE, error); DID('MPI_Wait', 0, 0)
      end if
    end do
  end subroutine

  subroutine collectives()
    call MPI_Barrier(MPI_COMM_WORLD, error); DID('MPI_Barrier', 0, 0)
    call MPI_Bcast(outgoing, 4, MPI_DOUBLE_PRECISION, 0, MPI_COMM_WORLD, error); DID('MPI_Bcast', 32 * peer, 32 * me)
    call MPI_Allgather(outgoing, 3, MPI_DOUBLE_PRECISION, incoming, 3, MPI_DOUBLE_PRECISION, MPI_COMM_WORLD, error); DID('MPI_Allgather', 24, 48)
    incoming(1:2) = me + 1
    call MPI_Allreduce(MPI_IN_PLACE, incoming, 2, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error); DID('MPI_Allreduce', 16, 16)
    if (nint(incoming(1)) /= 3) error stop 'wrong sum'
  end subroutine

  subroutine communicators()
    HANDLE(MPI_Comm) :: reversed
    call MPI_Comm_split(MPI_COMM_WORLD, 0, peer, reversed, error); DID('MPI_Comm_split', 0, 0)
    call MPI_Sendrecv_replace(incoming, 7, MPI_DOUBLE_PRECISION, me, 0, me, 0, reversed, MPI_STATUS_IGNORE, error); DID('MPI_Sendrecv_replace', 56, 56)
    call note_message(56)
    if (always) call MPI_Comm_free(reversed, error); DID('MPI_Comm_free', 0, 0)
  end subroutine

  ! A file for each rank, because Fortran cannot append atomically.
  subroutine open_ledger()
    call MPI_Comm_rank(MPI_COMM_WORLD, me, error)
    peer = 1 - me
    write (path, '("ledger.", i0)') me
    open (newunit=ledger, file=path)
  end subroutine

  subroutine note_call(name, line, sent, received)
    character(*), intent(in) :: name
    integer, intent(in) :: line, sent, received
    write (ledger, '("call ", i0, 1x, a, " bindings.F90:", i0, " 1 ", i0, 1x, i0)') me, name, line, sent, received
  end subroutine

  subroutine note_message(bytes)
    integer, intent(in) :: bytes
    write (ledger, '("message", 3(1x, i0))') me, peer, bytes
  end subroutine

end program
