! Annotations for `rankscope run`, as in rankscope.h. Compile this and its shim with your program:
!
!     cc -c rankscope_fortran.c
!     mpif90 rankscope.f90 solver.f90 rankscope_fortran.o
!
! A name's trailing blanks are dropped.
!
! SPDX-License-Identifier: MIT OR Apache-2.0

module rankscope
  use, intrinsic :: iso_c_binding, only: c_char, c_double, c_size_t
  implicit none
  private
  public :: rankscope_push, rankscope_pop, rankscope_mark, rankscope_counter
  public :: rankscope_push_idle, rankscope_step, rankscope_pause, rankscope_resume

  interface
    subroutine push(name, length) bind(c, name="rankscope_fortran_push")
      import
      character(kind=c_char), intent(in) :: name(*)
      integer(c_size_t), value :: length
    end subroutine

    subroutine mark(name, length) bind(c, name="rankscope_fortran_mark")
      import
      character(kind=c_char), intent(in) :: name(*)
      integer(c_size_t), value :: length
    end subroutine

    subroutine counter(name, length, value) bind(c, name="rankscope_fortran_counter")
      import
      character(kind=c_char), intent(in) :: name(*)
      integer(c_size_t), value :: length
      real(c_double), value :: value
    end subroutine

    subroutine rankscope_push_idle() bind(c, name="rankscope_fortran_push_idle")
    end subroutine

    subroutine rankscope_pop() bind(c, name="rankscope_fortran_pop")
    end subroutine

    subroutine rankscope_step() bind(c, name="rankscope_fortran_step")
    end subroutine

    subroutine rankscope_pause() bind(c, name="rankscope_fortran_pause")
    end subroutine

    subroutine rankscope_resume() bind(c, name="rankscope_fortran_resume")
    end subroutine
  end interface

contains

  subroutine rankscope_push(name)
    character(*), intent(in) :: name
    call push(name, len_trim(name, c_size_t))
  end subroutine

  subroutine rankscope_mark(name)
    character(*), intent(in) :: name
    call mark(name, len_trim(name, c_size_t))
  end subroutine

  subroutine rankscope_counter(name, value)
    character(*), intent(in) :: name
    real(c_double), intent(in) :: value
    call counter(name, len_trim(name, c_size_t), value)
  end subroutine

end module
