/* With no MPI. It is C89, and C++ as well. */

#include <rankscope.h>
#include <stdio.h>

static void descend(int levels) {
    rankscope_push("level");
    if (levels > 1)
        descend(levels - 1);
    rankscope_pop();
}

int main(void) {
    char reused[] = "name 0";
    for (; reused[5] < '3'; reused[5]++)
        rankscope_push(reused), rankscope_pop();
    rankscope_push("=\"odd\",\n\033[2J"), rankscope_pop();
    rankscope_push(NULL), rankscope_pop();
    descend(100);
    rankscope_pop(), rankscope_pop();
    rankscope_resume();
    rankscope_push("never ended");
    printf("%d\n", rankscope_is_recorded());
    return 0;
}
