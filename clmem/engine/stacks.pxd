cpdef tuple capture()
