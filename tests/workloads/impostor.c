// Maps the file in argv[1] as code, as a program that runs it would, and then only spins.
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>

int main(int argc, char** argv) {
  if (argc < 2 || mmap(0, 1 << 26, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(argv[1], O_RDONLY), 0) == MAP_FAILED)
    return 1;
  puts("mapped");
  fflush(stdout);
  while (clock() < CLOCKS_PER_SEC / 20) {
  }
  return 0;
}
