// A C extension whose work is known. Its helpers are static, and the tests build it without frame pointers.
#include <pthread.h>
#include <signal.h>
#include <time.h>

// These are the same in every Ruby, so one build serves all, even those that come without headers.
typedef unsigned long VALUE;
VALUE rb_define_module(const char* name);
void rb_define_singleton_method(VALUE object, const char* name, VALUE (*function)(), int arity);
VALUE rb_intern(const char* name);
VALUE rb_funcall(VALUE receiver, VALUE name, int count, ...);
VALUE rb_yield(VALUE value);
#define NUM2LONG(fixnum) ((long)(fixnum) >> 1)

#define HELPER static __attribute__((noipa))

static volatile unsigned long sink;

// One loop for both, since two copies need not run at one speed.
HELPER void burn(long turns) {
  unsigned long value = sink;
  for (long i = 0; i < turns; i++) value = value * value + 1;
  sink = value;
}

HELPER void heavy_helper(long turns) {
  burn(3 * turns);
  sink++;
}

HELPER void light_helper(long turns) {
  burn(turns);
  sink--;
}

static VALUE work(VALUE self, VALUE turns) {
  heavy_helper(NUM2LONG(turns));
  light_helper(NUM2LONG(turns));
  return self;
}

HELPER void yield_helper(void) {
  rb_yield(0);
  sink++;
}

static VALUE call_back(VALUE self) {
  yield_helper();
  return self;
}

HELPER void relay_helper(VALUE self, VALUE turns) {
  rb_funcall(self, rb_intern("work"), 1, turns);
  sink++;
}

// One C method that calls another, with no Ruby frame between them.
static VALUE relay(VALUE self, VALUE turns) {
  relay_helper(self, turns);
  return self;
}

static long handler_turns;

HELPER void handler(int number) {
  burn(handler_turns);
  sink += number;
}

static VALUE in_handler(VALUE self, VALUE turns) {
  handler_turns = NUM2LONG(turns);
  signal(SIGURG, handler);
  raise(SIGURG);
  return self;
}

// Goes through a PLT stub into the vDSO.
static VALUE read_clock(VALUE self, VALUE turns) {
  struct timespec now;
  for (long i = NUM2LONG(turns) / 16; i > 0; i--) clock_gettime(CLOCK_MONOTONIC, &now);
  return self;
}

// Realigns a frame of unknown size, so that its rule is an expression.
static VALUE aligned(VALUE self, VALUE turns) {
  volatile char fixed[64] __attribute__((aligned(64))) = {0};
  volatile char varying[NUM2LONG(turns) % 64 + 1];
  varying[0] = fixed[0];
  burn(NUM2LONG(turns));
  sink += varying[0];
  return self;
}

HELPER void* thread_main(void* turns) {
  burn((long)turns);
  return NULL;
}

static VALUE in_thread(VALUE self, VALUE turns) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, thread_main, (void*)NUM2LONG(turns)) == 0) pthread_join(thread, NULL);
  return self;
}

// NOLINTNEXTLINE(readability-identifier-naming)
void Init_native_work(void) {
  VALUE module = rb_define_module("NativeWork");
  rb_define_singleton_method(module, "work", work, 1);
  rb_define_singleton_method(module, "call_back", call_back, 0);
  rb_define_singleton_method(module, "relay", relay, 1);
  rb_define_singleton_method(module, "in_handler", in_handler, 1);
  rb_define_singleton_method(module, "read_clock", read_clock, 1);
  rb_define_singleton_method(module, "aligned", aligned, 1);
  rb_define_singleton_method(module, "in_thread", in_thread, 1);
}
