kernel void add(global int *y, int amount)
{
    y[get_global_id(0)] += amount;
}

kernel void add_from(global const int *x, global int *y)
{
    y[get_global_id(0)] += x[get_global_id(0)];
}
