// Built twice, with the same addresses and different frames.
int call_back(int (*function)(void)) {
  volatile char frame[FRAME_BYTES];
  frame[0] = 0;
  return function() + frame[0];
}
