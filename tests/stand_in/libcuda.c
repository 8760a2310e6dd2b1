/* Takes the place of libcuda.so.1, and passes each look-up on to Python. */
void* (*look_up)(const char* name);

int cuGetProcAddress_v2(const char* name, void** function, int version, unsigned long long flags,
                        int* status) {
  *function = look_up(name);
  if (status) *status = !*function;
  return 0;
}
