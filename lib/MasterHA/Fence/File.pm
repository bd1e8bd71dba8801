package MasterHA::Fence::File;
use MasterHA::Class;

use MasterHA::Error qw(attempt error_kind error_text);
use MasterHA::Server::FencedStart;
use Types::Standard qw(InstanceOf Maybe Str);

# The file that makes one server start read-only. Its host finds the place; each request may be repeated.

use constant ANSWER_SECONDS => 10;

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1, handles => ['log'] );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1, handles => ['label'] );

# Of the server, if it is alive; and where a check or a journal says that the file is.
has snapshot   => ( is => 'ro', isa => Maybe [ InstanceOf ['MasterHA::Server::Snapshot'] ] );
has known_path => ( is => 'ro', isa => Maybe [Str] );

# For every request about the fence.
sub arguments ($self) {
    my ( $config, $snapshot ) = ( $self->config, $self->snapshot );
    return (
        option_file => $config->fence_option_file,
        known_file  => $self->known_path,
        is_off      => $config->fence ? 0 : 1,
        $snapshot
        ? ( map { $_ => $snapshot->variable($_) } qw(port datadir pid_file) )
        : ( port => $config->port, pid_file => $config->master_pid_file ),
    );
}

# For the master. Returns the path, or undef where no file is needed or left. %more is as the node's put_fence takes it.
sub arm ( $self, $facts, %more ) {
    return $self->_call( put_fence => %more, role => 'armed', facts => $facts )->{file};
}

# For a failover that is given up. Returns the path if a start is, or was, still read-only.
sub take_back ( $self, $record, $is_watched ) {
    my $facts = {
        is_writable => 1,
        runs_events => ( $record->{events}    // {} )->{scheduler_runs},
        semi_sync   => ( $record->{semi_sync} // {} )->{settings},
    };
    return $self->_call(
        take_back_fence => identity => $record->{identity},
        facts           => $facts,
        lets_go         => $is_watched ? 0 : 1
    )->{file}
        if $record->{identity};
    $self->lift;
    return undef;
}

# For a former master that is to replicate, also after a restart. Where it cannot have that file it must not keep a
# stricter one. Returns why it would restart writable, or undef; dies if its host cannot be asked.
sub keep_as_replica ($self) {
    if ( !$self->config->fence ) {
        $self->lift;
        return undef;
    }
    my $answer;
    if ( my $error = attempt { $answer = $self->_call( put_fence => role => 'replica' ) } ) {
        die $error if error_kind($error) ne 'node';
        $self->lift;
        return error_text($error);
    }
    $self->log->info( $self->label . ": $answer->{file} makes it start read-only until it is promoted again." )
        if $answer->{file};
    $self->lift if !$answer->{file};
    return undef;
}

sub is_present ($self) {
    return $self->_call('check_fence')->{present};
}

# Afterwards it starts as its own options say. Returns the paths that were removed.
sub lift ($self) {
    my $answer = $self->_call('unfence');
    my $start  = MasterHA::Server::FencedStart->new( server => $self->cluster->server( $self->config ) );
    my $error  = $self->snapshot && attempt { $start->persist( %{ $answer->{persisted} // {} } ) };
    $self->log->warning( 'A later SET PERSIST may make it start read-only again: ' . error_text($error) ) if $error;
    $self->log->info( $self->label . ": removed the fence $_." ) for @{ $answer->{files} // [] };
    return @{ $answer->{files} // [] };
}

sub _call ( $self, $request, %more ) {
    return $self->cluster->host( $self->config )
        ->call_repeatable( $request, { $self->arguments, %more }, timeout => ANSWER_SECONDS );
}

1;
