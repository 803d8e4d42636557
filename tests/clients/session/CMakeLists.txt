kfuse_test(session
  SOURCES session_test.cpp
  PRIVATE kfuse_server_harness kfuse_session kfuse_virtual_gpu)
add_dependencies(test_session kfuse-server)
# A real driver on LD_LIBRARY_PATH would come before the program's own run path.
set_tests_properties(session PROPERTIES ENVIRONMENT_MODIFICATION
  "LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:kfuse_virtual_gpu>")

kfuse_executable(run_model SOURCES run_model.cpp PRIVATE kfuse)
