target_sources(
  moeferry PRIVATE api.cpp environment.cpp exchange.cpp folder_store.cpp group.cpp meeting.cpp shm.cpp staging.cpp)
