/* Assertions and file input for the test programs. */
#include <ldps.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void check_condition(int condition, const char* expression, const char* detail,
                                   int line) {
  if (condition) return;
  fprintf(stderr, "line %d: %s: %s\n", line, expression, detail);
  exit(1);
}

/* Checks `status`, and that the error message contains `substring` and is empty only on success. */
static inline void check_status(ldps_engine* engine, ldps_status status,
                                ldps_status expected_status, const char* substring,
                                const char* call, int line) {
  const char* message = ldps_last_error(engine);
  check_condition(status == expected_status && strstr(message, substring) && !*message == !status,
                  call, message, line);
}

#define CHECK(condition) check_condition(condition, #condition, "is false", __LINE__)
/* These macros need a variable named `engine` in scope. */
#define EXPECT_STATUS(call, status, substring) \
  check_status(engine, call, status, substring, #call, __LINE__)
#define EXPECT_OK(call) check_status(engine, call, LDPS_OK, "", #call, __LINE__)

/* Returns the contents of `path`, which the caller frees, and sets `*bytes` to their size. */
static inline void* read_file(const char* path, int64_t* bytes) {
  FILE* file = fopen(path, "rb");
  CHECK(file && fseek(file, 0, SEEK_END) == 0);
  void* data = malloc(*bytes = ftell(file));
  rewind(file);
  CHECK(fread(data, *bytes, 1, file) == 1);
  fclose(file);
  return data;
}
