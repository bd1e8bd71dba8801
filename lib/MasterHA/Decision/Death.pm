package MasterHA::Decision::Death;
use MasterHA::Class;

use List::Util                 qw(first);
use MasterHA::Decision::Quorum qw(is_majority);
use Types::Standard            qw(ArrayRef Bool Dict Enum Int Maybe Num Str);

# Is the master dead? Slow is not dead, unknown is not dead, and a manager that is cut off does nothing.

# Seconds since the last sign of life, and how many must pass.
has [qw(quiet_for window)] => ( is => 'ro', isa => Num, required => 1 );

# How the manager's own connection attempts ended; undef while none has.
has port => ( is => 'ro', isa => Maybe [ Enum [qw(answers refused silent)] ] );

# The replicas' hosts. One on the manager's own machine can say alive, but its "dead" adds nothing.
has witnesses => (
    is      => 'ro',
    isa     => ArrayRef [ Dict [ name => Str, answer => Enum [qw(alive dead unknown)], is_independent => Bool ] ],
    default => sub { [] }
);

# A direct replica that has just received something from the master.
has receiving_replica => ( is => 'ro', isa => Maybe [Str] );

# How many voters there are, as Decision::Quorum counts them, and how many of those answer us.
has [qw(replicas replicas_reached)] => ( is => 'ro', isa => Int, required => 1 );

# What the master's host says of the process that we identified while it was healthy.
has process => ( is => 'ro', isa => Enum [qw(unknown running crashed shut_down)], default => 'unknown' );
has [qw(has_fence has_shutdown_script)] => ( is => 'ro', isa => Bool, default => 0 );

# Our own lease may have stopped it, and its host has not said yet.
has may_be_stopped_by_lease => ( is => 'ro', isa => Bool, default => 0 );

has secondary_check => ( is => 'ro', isa => Enum [qw(none running consents vetoes)], default => 'none' );

# An INSERT ping that is still unanswered: not looked into yet, waiting for a lock or for semi-sync, or unexplained.
has write => ( is => 'ro', isa => Enum [qw(none pending blocked stalled)], default => 'none' );

# { state => 'alive' | 'unsure' | 'dead', reason }, and for a dead master its kind: crash, silence or stall.
# is_heard says that someone has just heard from it.
sub verdict ($self) {
    my $life = $self->_sign_of_life;
    return { state => 'alive', reason => $life, is_heard => 1 } if $life;
    return { state => 'alive', reason => 'secondary_check_script does not confirm that it is dead' }
        if $self->secondary_check eq 'vetoes';

    my $kind = $self->_is_stalling ? 'stall' : $self->_is_proved_crash ? 'crash' : 'silence';
    my $doubt;
    $doubt = $self->_doubt_of_stall   if $kind eq 'stall';
    $doubt = $self->_doubt_of_silence if $kind eq 'silence';
    $doubt //= 'secondary_check_script has not answered yet' if $self->secondary_check eq 'running';
    return { state => 'unsure', reason => $doubt }           if $doubt;

    my %reason = (
        crash   => 'its port refuses, and its process is gone without having closed its binlog',
        stall   => 'a write has stalled for the whole window, and not on a lock or on semi-sync',
        silence => 'it has answered nobody for the whole window',
    );
    return { state => 'dead', kind => $kind, reason => $reason{$kind} };
}

sub _sign_of_life ($self) {
    return $self->receiving_replica . ' still receives from it' if defined $self->receiving_replica;
    return 'the ping waits for a lock or for semi-sync'         if $self->write eq 'blocked';
    return undef                                                if $self->_is_stalling;
    return 'it answers on its port'                             if ( $self->port // q{} ) eq 'answers';
    my $witness = first { $_->{answer} eq 'alive' } @{ $self->witnesses };
    return $witness && "it answers $witness->{name}";
}

sub _is_stalling ($self) {
    return $self->write ne 'none' && ( $self->port // q{} ) eq 'answers';
}

# Only behind a fence: we would otherwise outrun a supervisor that restarts it writable.
sub _is_proved_crash ($self) {
    return ( $self->port // q{} ) eq 'refused' && $self->process eq 'crashed' && $self->has_fence;
}

sub _doubt_of_stall ($self) {
    return 'the window has not passed'                  if $self->quiet_for < $self->window;
    return 'a write is stalling, and we cannot see why' if $self->write ne 'stalled';
    return 'a write is stalling, but without the fence or a shutdown_script nothing could stop the master'
        if !$self->has_fence && !$self->has_shutdown_script;
    return $self->_doubt_of_own_network;
}

sub _doubt_of_silence ($self) {
    return 'the window has not passed' if $self->quiet_for < $self->window || !defined $self->port;
    return 'its lease may have stopped it, and its host is being asked' if $self->may_be_stopped_by_lease;
    my @independent = grep { $_->{is_independent} } @{ $self->witnesses };
    return $self->_doubt_of_own_network // ( @independent
            && !grep( { $_->{answer} eq 'dead' } @independent ) ? 'no witness confirms that it is dead' : undef );
}

# No network cut can explain it when the master's own host says that the process is gone.
sub _doubt_of_own_network ($self) {
    return undef if is_majority( $self->replicas_reached, $self->replicas );
    return undef if ( $self->port // q{} ) eq 'refused' && $self->process =~ /\A(?:crashed|shut_down)\z/;
    return sprintf 'the manager reaches only %d of %d replicas, so it may be the one that is cut off',
        $self->replicas_reached, $self->replicas;
}

1;
