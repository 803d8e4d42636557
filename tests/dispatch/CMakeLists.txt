kfuse_test(dispatch
  SOURCES choice_test.cpp contractions_test.cpp gpu_test.cpp steps_test.cpp
  PRIVATE kfuse_nvrtc kfuse_runtime kfuse_virtual_gpu kfuse_translation)
# A real driver or cuBLAS on LD_LIBRARY_PATH would come before the program's own run path.
set_tests_properties(dispatch PROPERTIES ENVIRONMENT_MODIFICATION
  "LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:kfuse_virtual_gpu>")
