package Test::Faults::Manager;
use v5.26;
use Moo;
use experimental 'signatures';

# The daemon under a service manager, which starts it again whenever it ends.

use Test::Cluster::Util qw(now);

use constant RESTART_SECONDS => 1;

has [qw(cluster env)] => ( is => 'ro',  required => 1 );
has process           => ( is => 'rwp', init_arg => undef );
has [qw(_holds _due)] => ( is => 'rw',  default  => 0 );

# Any command on the manager's host.
sub spawn ( $self, @command ) {
    my $options = ref $command[-1] ? pop @command : {};
    return $self->cluster->spawn( @command, { env => $self->env, %$options } );
}

sub start ($self) {
    $self->_due( now() + RESTART_SECONDS );
    return $self->_set_process( $self->spawn(qw(masterha_manager --keep_running)) );
}

sub tend ($self) {
    return !$self->process->is_running && !$self->_holds && now() >= $self->_due && $self->start;
}

# Returns what lets it start again.
sub kill ($self) {
    $self->process->kill;
    $self->_holds( $self->_holds + 1 );
    return sub () { $self->_holds( $self->_holds - 1 ) };
}

1;
