CFLAGS = -O2 -Wall
LDLIBS = -lm

heat: heat.c
