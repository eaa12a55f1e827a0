/* usage: c_api cases KEY=VALUE... | death COORDINATOR | no-runtime */
#include <stdio.h>

#include "harness.h"

/* The library has nothing beside it. Every call that needs the runtime says so, and the process goes on. */
static void run_without_runtime(void) {
  ep4j_group* group = (ep4j_group*)&group;
  for (int attempt = 0; attempt < 2; attempt++) {
    FAILS(ep4j_open(&full_spec, NULL, &group), SETUP_FAILED, "keep libep4j.so in the lib folder of a complete bundle");
    CHECK(group == NULL);
  }
  OK(ep4j_free(group));
}

int main(int argc, char** argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  CHECK(argc > 1 && strcmp(ep4j_error_message(), "") == 0 && ep4j_error_detail(0, NULL) == NULL);
  if (strcmp(argv[1], "cases") == 0) {
    run_cases((const char* const*)argv + 2);
  } else if (strcmp(argv[1], "death") == 0) {
    run_death(argv[2]);
  } else {
    run_without_runtime();
  }
  printf("finished with release %s\n", ep4j_version());
  return 0;
}
