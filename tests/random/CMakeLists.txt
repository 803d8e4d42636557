kfuse_test(random
  SOURCES bound.cpp bounds.cpp checks.cpp inputs.cpp requests.cpp search.cpp steps.cpp trial.cpp
          bounds_test.cpp growth_test.cpp key_test.cpp reach_test.cpp search_test.cpp values_test.cpp
  PRIVATE kfuse_test_simulate)
