package MasterHA::State::Markers;
use MasterHA::Class;

use List::Util                  qw(max);
use MasterHA::Decision::Finding qw(finding);
use MasterHA::Error             qw(fail);
use MasterHA::Node::PrivateDir  qw(write_atomically);
use POSIX                       qw(strftime);
use Types::Standard             qw(Bool CodeRef Num);

# The two empty files that keep failovers from following each other: APP.failover.complete and APP.failover.error.

has config               => ( is => 'ro', isa => 'MasterHA::Config', required => 1 );
has last_failover_minute => ( is => 'ro', isa => Num,  default => 480 );
has are_ignored          => ( is => 'ro', isa => Bool, default => 0 );

# Says whether this process will remove APP.failover.complete once the cluster is whole again.
has will_be_lifted => (
    is      => 'rw',
    isa     => CodeRef,
    default => sub {
        sub () { 0 }
    }
);

sub path ( $self, $kind ) {
    return sprintf '%s/%s.failover.%s', $self->config->first->manager_workdir, $self->config->app, $kind;
}

# Why a failover may not start now.
sub findings ($self) {
    return if $self->are_ignored;
    my ( $error, $complete ) = map { $self->path($_) } qw(error complete);
    my @findings;
    push @findings,
        finding(
        warning => 'error_marker',
        undef, "Failover error flag file $error exists",
        'Find out why the last failover failed, then run masterha_ctl ack or remove that file', effect => 'fails'
        ) if lstat $error;

    my $completed_at = ( lstat $complete )[9];
    push @findings,
        finding(
        warning => 'recent_failover',
        undef,
        strftime( 'Last failover was done at %Y/%m/%d %H:%M:%S', localtime $completed_at )
            . sprintf( '. That is less than %g minutes ago', $self->last_failover_minute ),
        $self->_until_lifted . ", run masterha_ctl ack, remove $complete or give --ignore_last_failover",
        effect => 'fails'
        ) if $self->_is_within_guard($completed_at);
    return @findings;
}

# Does the last failover still stand in the way of the next?
sub is_recent ($self) {
    return !$self->are_ignored && $self->_is_within_guard( scalar( ( lstat $self->path('complete') )[9] ) );
}

sub _until_lifted ($self) {
    return 'If another failover is wanted' if !$self->will_be_lifted->();
    return 'The manager lifts this guard by itself once the old master has rejoined and every replica follows the '
        . 'new one. To allow a failover sooner';
}

sub _is_within_guard ( $self, $time ) {
    return defined $time && max( 0, time - $time ) < 60 * $self->last_failover_minute;
}

sub set ( $self, $kind ) {
    return write_atomically( $self->path($kind), q{}, oct 644 );
}

sub clear ( $self, @kinds ) {
    for my $path ( map { $self->path($_) } @kinds ) {
        unlink $path or $!{ENOENT} or fail( "Cannot remove $path: $!", kind => 'io' );
    }
    return;
}

1;
