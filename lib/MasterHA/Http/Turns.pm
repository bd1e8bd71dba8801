package MasterHA::Http::Turns;
use MasterHA::Class;

use Mojo::IOLoop;
use Types::Standard qw(ArrayRef);

# Long answers are made one piece per turn of the event loop, however many clients want one.

use constant MOST_JOBS => 32;

has _jobs => ( is => 'ro', isa => ArrayRef, default => sub { [] } );

# Calls `each` for every one of `items`, then `finish` with the results. False if too many jobs wait.
sub add ( $self, %job ) {
    my $jobs = $self->_jobs;
    return !!0 if @$jobs >= MOST_JOBS;
    push @$jobs, { %job, results => [] };
    $self->_ask_for_turn if @$jobs == 1;
    return !!1;
}

# Unlike next_tick, a timer lets the sockets have their turn first.
sub _ask_for_turn ($self) {
    return Mojo::IOLoop->timer( 0, sub ($) { $self->_take_turn } );
}

sub _take_turn ($self) {
    my $jobs = $self->_jobs;
    my $job  = shift @$jobs;
    my $has_more;
    my $is_well = eval { $has_more = $job->{is_wanted}->() && _advance($job); 1 };
    my $error   = $@;
    push @$jobs, $job if $has_more;
    $self->_ask_for_turn if @$jobs;
    return $is_well || $job->{on_error}->($error);
}

sub _advance ($job) {
    my ( $items, $results ) = @$job{qw(items results)};
    push @$results, scalar $job->{each}->( $items->[@$results] ) if @$items;
    return !!1 if @$results < @$items;
    $job->{finish}->(@$results);
    return !!0;
}

1;
