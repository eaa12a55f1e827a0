# find_package(ep4j) defines the target ep4j::ep4j.
if(NOT TARGET ep4j::ep4j)
  get_filename_component(_ep4j_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(ep4j::ep4j SHARED IMPORTED)
  set_target_properties(ep4j::ep4j PROPERTIES
    IMPORTED_LOCATION "${_ep4j_prefix}/lib/libep4j.so"
    IMPORTED_SONAME libep4j.so
    INTERFACE_INCLUDE_DIRECTORIES "${_ep4j_prefix}/include")
  unset(_ep4j_prefix)
endif()
