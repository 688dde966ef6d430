#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

// Builds differ in this function's name and in the size of its frame, and are laid out alike.
void CALLER(void (*work)(void)) {
  volatile char frame[FRAME];
  frame[0] = 0;
  if (frame[0] == 0) work();
}

void call_back(void (*work)(void)) { CALLER(work); }

int finds_sibling(void) { return dlopen("libsibling_plugin.so", RTLD_NOW) != NULL; }

int finds_itself(void) { return dlsym(RTLD_DEFAULT, "finds_itself") == (void*)finds_itself; }

int finds_no_next(void) { return dlsym(RTLD_NEXT, "finds_no_next") == NULL; }

// The loader's lock is held here.
__attribute__((constructor, destructor)) static void tell_host(void) {
  void (*const* hook)(void) = dlsym(RTLD_DEFAULT, "plugin_hook");
  if (hook != NULL && *hook != NULL) (*hook)();
}
