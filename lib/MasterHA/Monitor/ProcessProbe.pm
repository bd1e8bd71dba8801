package MasterHA::Monitor::ProcessProbe;
use MasterHA::Class;

use MasterHA::Error       qw(attempt error_kind error_text);
use MasterHA::Node::Clock qw(now);
use Types::Standard       qw(Bool Enum HashRef Num);

# Asks the master's host what has become of the process that we identified while it was healthy.

use constant { OVERDUE_SECONDS => 10, LOGIN_SECONDS => 2 };

has host => ( is => 'ro', isa => 'MasterHA::Host', required => 1 );
has record => ( is => 'ro', isa => HashRef, required => 1 );

# The last health check could not log in there.
has had_no_ssh => ( is => 'ro', isa => Bool, default => 0 );

has process => ( is => 'rwp', isa => Enum [qw(unknown running crashed shut_down)], default => 'unknown' );

# mysqld got its port from systemd, which keeps that open; and no mysqld is behind it now.
has is_port_vacant => ( is => 'rwp', isa => Bool, default => 0 );

has [qw(_asked_at _answered_at)]                     => ( is => 'rw', isa => Num, default => -9**9 );
has [qw(_request _is_warm _has_failed _was_refused)] => ( is => 'rw' );

sub poll ( $self, $pace, $retry_pace ) {
    return $self->_collect if $self->_request;
    return                 if now() - $self->_asked_at < ( $self->_has_failed ? $retry_pace : $pace );
    my $record = $self->record;
    my @question =
        $record->{identity}
        ? (
        inspect => {
            identity      => $record->{identity},
            logs          => { stem => $record->{binlog_stem} },
            with_restarts => $record->{identity}{is_socket_activated}
        }
        )
        : ( hello => {} );
    $self->_asked_at( now() );
    $self->_is_warm( $self->host->is_open );
    $self->_has_failed(1) if attempt { $self->_request( $self->host->ask(@question) ) };
    return;
}

# As --ssh_reachable: 1 if it has answered lately, 2 while a first login may still succeed, else 0.
sub reachability ( $self, $seconds ) {
    return 1 if now() - $self->_answered_at < $seconds;
    return 1 if $self->_is_sshd_back;
    return 2
        if !$self->_has_failed
        && !$self->had_no_ssh
        && !( $self->_is_warm && now() - $self->_asked_at >= $seconds / 2 );
    $self->host->close;
    return 0;
}

# It would bring the binlog's tail and the fence, and one more refusal costs no time.
sub _is_sshd_back ($self) {
    return $self->_was_refused && !attempt { $self->host->call( hello => {}, timeout => LOGIN_SECONDS ) };
}

sub _collect ($self) {
    my ( $request, $seen ) = ( $self->_request );
    return if !$request->is_ready && now() - $self->_asked_at < OVERDUE_SECONDS;
    my $error = attempt { $seen = $request->result( timeout => 0.001 ) };
    $self->_request(undef);

    # A warm session that breaks says nothing yet about a new one.
    my $has_answered = !$error || error_kind($error) eq 'node';
    $self->_has_failed( !$has_answered && !( $self->_is_warm && error_kind($error) eq 'unreachable' ) );
    $self->_was_refused( $error        && error_text($error) =~ /Connection refused/ ? 1 : 0 );
    $self->_answered_at( now() ) if $has_answered;
    $self->_set_is_port_vacant(
        !!( $seen && defined $seen->{restarts} && !$seen->{restarts} && _fate($seen) eq 'crashed' ) );
    return $self->_set_process( $seen && $seen->{process} ? _fate($seen) : 'unknown' );
}

sub _fate ($seen) {
    return 'running' if $seen->{process} eq 'running';
    return 'unknown' if !$seen->{same_boot} || !defined $seen->{binlog_closed};
    return $seen->{binlog_closed} ? 'shut_down' : 'crashed';
}

1;
