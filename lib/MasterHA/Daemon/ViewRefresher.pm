package MasterHA::Daemon::ViewRefresher;
use MasterHA::Class;

use MasterHA::Error qw(attempt);
use MasterHA::Process::Background;
use MasterHA::Server;
use Types::Standard qw(InstanceOf Maybe);

# Keeps the view fresh while the manager waits for something else, such as a slow replica at the end of a failover
# or a silent host in a check. Otherwise load balancers would drop a master that is serving.

has board    => ( is => 'ro', isa => 'MasterHA::Report::Board', required => 1 );
has log      => ( is => 'ro', isa => 'MasterHA::Report::Log',   required => 1 );
has _process => ( is => 'rw', isa => Maybe [ InstanceOf ['MasterHA::Process::Background'] ] );

# For the master that the board shows now.
sub start ($self) {
    my ( $master, $view ) = ( $self->board->master, $self->board->view );
    $self->stop;
    return if !$master || !$view;
    my $job = sub ($sleep) {
        my $server = MasterHA::Server->new( config => $master );
        while (1) {
            $sleep->( $master->ping_interval );
            attempt { $view->touch if $server->snapshot->is_writable };
        }
    };
    return $self->_process(
        MasterHA::Process::Background->new( name => 'the status refresh', log => $self->log, job => $job )->start );
}

sub stop ($self) {
    $self->_process->stop if $self->_process;
    return $self->_process(undef);
}

1;
