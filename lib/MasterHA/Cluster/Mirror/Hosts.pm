package MasterHA::Cluster::Mirror::Hosts;
use MasterHA::Class;

use List::Util            qw(max);
use MasterHA::Error       qw(attempt error_code error_text);
use MasterHA::Node::Clock qw(now seconds_left);
use Types::Standard       qw(ArrayRef InstanceOf);

# The hosts that keep the copies during one operation. One that fails is left out for the rest of it: we wait for it
# only once, and whoever holds a later copy also held every earlier one.

use constant ANSWER_SECONDS => 5;

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, weak_ref => 1, handles => ['log'] );
has _configs => (
    is       => 'rw',
    isa      => ArrayRef [ InstanceOf ['MasterHA::Config::Server'] ],
    required => 1,
    init_arg => 'configs'
);

# Why each that has been left out failed.
has problems => ( is => 'ro', isa => ArrayRef, default => sub { [] } );

has _owner    => ( is => 'ro', default => sub { $$ } );
has _in_child => ( is => 'ro', default => sub { {} } );

sub configs ($self) {
    return @{ $self->_configs };
}

# Does not wait for the answer.
sub ask ( $self, $config, $name, $arguments, %options ) {
    my $place = {
        workdir => $config->remote_workdir,
        name    => join( '-', $self->cluster->config->app, $config->port ) . '.state'
    };
    return $self->_host($config)->ask( $name, { %$arguments, place => $place }, %options );
}

# Asks all at once. Returns the answers by id, and leaves out the hosts that gave none.
sub call_all ( $self, $name, $arguments ) {
    my $ask = sub ($config) { $self->ask( $config, $name, $arguments ) };
    my ( $deadline, %requests, %answers ) = ( now() + ANSWER_SECONDS );
    attempt { $requests{ $_->id } = $ask->($_) } for $self->configs;
    for my $config ( $self->configs ) {
        my $wait =
            sub ($request) { $answers{ $config->id } = $request->result( timeout => max 0.1, seconds_left($deadline) ) };
        my $error = attempt { $wait->( delete $requests{ $config->id } // $ask->($config) ) };
        $error = attempt { $wait->( $ask->($config) ) } if $error && error_code($error) eq 'lost_session';
        $self->_leave_out( $config, $error ) if $error;
    }
    return \%answers;
}

sub _leave_out ( $self, $config, $error ) {
    $self->_configs( [ grep { $_ != $config } $self->configs ] );
    push @{ $self->problems }, error_text($error);
    return $self->log->warning(
        'Going on without the mirrored state on ' . $config->label . ': ' . error_text($error) );
}

# In a forked child the kept sessions belong to its siblings.
sub _host ( $self, $config ) {
    my $host = $self->cluster->host($config);
    return $$ == $self->_owner ? $host : ( $self->_in_child->{ $config->id } //= $host->fresh );
}

1;
