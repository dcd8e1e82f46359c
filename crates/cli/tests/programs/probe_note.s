# A SystemTap probe's note, whose type has the same number as a build id's.
    .section .note.stapsdt, "", @note
    .balign 4
    .long 8, 4, 3
    .asciz "stapsdt"
    .long 0
    .section .note.GNU-stack, "", @progbits
