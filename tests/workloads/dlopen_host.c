// Loads the libruby in argv[1] only after some work of its own, and runs it with the remaining arguments.
#include <dlfcn.h>
#include <time.h>

int main(int argc, char** argv) {
  while (clock() < CLOCKS_PER_SEC / 10) {
  }
  void* ruby = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
  if (!ruby) return 1;
  long stack_start = 0;
  ((void (*)(long*))dlsym(ruby, "ruby_init_stack"))(&stack_start);
  ((void (*)(void))dlsym(ruby, "ruby_init"))();
  void* program = ((void* (*)(int, char**))dlsym(ruby, "ruby_options"))(argc - 1, argv + 1);
  return ((int (*)(void*))dlsym(ruby, "ruby_run_node"))(program);
}
