package MasterHA::Report::Cluster;
use MasterHA::Class;

use JSON::PP                  ();
use MasterHA::Error           qw(attempt error_text);
use MasterHA::Report::Fields  qw(as_text flags numbers server_name texts);
use MasterHA::Report::History qw(history_stamp load_history);
use MasterHA::Report::Move    qw(describe_move);
use MasterHA::Report::View;
use MasterHA::State;
use MasterHA::State::Journal;
use MasterHA::State::Rebuild;
use Types::Standard qw(HashRef Str);

# What one cluster's work dir says, as text and numbers for clients. A file that cannot be read troubles no other cluster.

use constant { SHOWN => 20, NO_VIEW => { is_running => 0, is_stale => 1 } };

has [qw(app workdir)] => ( is => 'ro', isa => Str, required => 1 );
has _state => ( is => 'lazy', isa => 'MasterHA::State' );

has _history => ( is => 'rw', isa => HashRef, default => sub { +{ moves => [], repairs => [], rebuilds => [] } } );
has _stamp   => ( is => 'rw', isa => Str,     default => q{} );

sub _build__state ($self) {
    return MasterHA::State->new( workdir => $self->workdir, app => $self->app );
}

sub name ($self) {
    return as_text( $self->app );
}

# For a cluster whose work dir is not even known.
sub unreadable ( $class, $app, $error ) {
    return { %{ _of_view(NO_VIEW) }, status => 'UNREADABLE', app => $app, error => $error, unfinished => undef };
}

# $view is for a caller that has read it already.
sub status ( $self, $view = undef ) {
    my ( $status, $journal );
    my $error = attempt {
        $view //= MasterHA::Report::View->new( state => $self->_state )->read // NO_VIEW;
        $status = _of_view($view);
        $status->{servers}[$_]{is_rebuilding} = $self->_is_rebuilding( $view->{servers}[$_] )
            for keys @{ $status->{servers} };
    };
    $status = $self->unreadable( $self->name, undef ) if $error;
    $error ||= attempt { $journal = MasterHA::State::Journal->find( $self->_state ) };
    my $unfinished = $journal && describe_move( $journal->data );

    # Another process may be moving the master, and the manager hears of it only afterwards.
    $status->{writer} = undef
        if $unfinished && $unfinished->{new_master} && $unfinished->{old_master} eq ( $status->{writer} // q{} );
    return { %$status, app => $self->name, unfinished => $unfinished, error => _text_of($error) };
}

# With the lists of Report::History.
sub status_and_history ($self) {
    my $status = $self->status;
    my $error  = attempt { $self->_read_history };
    return { %$status, %{ $self->_history }, error => $status->{error} // _text_of($error) };
}

sub _read_history ($self) {
    my $stamp = history_stamp( $self->_state );
    return if $stamp eq $self->_stamp;
    $self->_history( load_history( $self->_state, SHOWN ) );
    return $self->_stamp($stamp);
}

sub _is_rebuilding ( $self, $server ) {
    return MasterHA::State::Rebuild->is_open( $self->_state, $server->{id} ) ? JSON::PP::true : JSON::PP::false;
}

sub _text_of ($error) {
    return $error ? as_text( error_text($error) ) : undef;
}

sub _of_view ($view) {
    my ( $paused, @servers ) = ( $view->{paused}, @{ $view->{servers} // [] } );
    my %name_of = map { $_->{id} => server_name($_) } @servers;
    my $writers = $view->{writers} // { count => 'unknown', ids => [] };
    my %flags = ( %$view{qw(is_running is_stale)}, can_fail_over => $view->{can_fail_over} && !$view->{is_stale} || 0 );
    return {
        ( map { $_ => $name_of{ $view->{$_} // q{} } } qw(master writer) ),
        numbers( $view, qw(pid ping_interval pinged_at checked_at) ),
        flags( \%flags, keys %flags ),
        status    => $view->{is_running}   ? as_text( $view->{status} ) : 'NOT_RUNNING',
        readiness => $flags{can_fail_over} ? $view->{readiness}         : 'no',
        paused    => $paused && { texts( $paused, qw(by reason) ), numbers( $paused, qw(since until) ) },
        flags( $view, 'semi_sync' ),
        protections => [
            map { +{ texts( $_, qw(name against detail) ), flags( $_, 'available' ) } } @{ $view->{protections} // [] }
        ],
        if_master_died => _of_election( $view->{if_master_died}, \%name_of ),
        writers        => { count => $writers->{count}, names => [ @name_of{ @{ $writers->{ids} } } ] },
        servers        => [ map { _of_server( $_, $name_of{ $_->{source} // q{} } ) } @servers ],
        obstacles      => [ map { +{ texts( $_, qw(code host text) ) } } @{ $view->{obstacles} // [] } ],
        handicaps      => [ map { +{ texts( $_, qw(code host text) ) } } @{ $view->{handicaps} // [] } ],
        warnings       => [ map { +{ texts( $_, qw(code host text) ) } } @{ $view->{warnings} // [] } ],
        alarms         => [ map { +{ texts( $_, qw(kind text) ), numbers( $_, 'at' ) } } @{ $view->{alarms} // [] } ],
    };
}

sub _of_election ( $election, $name_of ) {
    return $election
        && { new_master => $name_of->{ $election->{new_master} // q{} },
        not_elected => [
            map  { +{ name => $name_of->{ $_->{id} }, texts( $_, 'reason' ) } }
            grep { $name_of->{ $_->{id} } } @{ $election->{not_elected} }
        ],
        };
}

sub _of_server ( $server, $source ) {
    my $downtime = $server->{downtime};
    return {
        name     => server_name($server),
        source   => $source,
        downtime => $downtime && { texts( $downtime, 'reason' ), numbers( $downtime, qw(since until) ) },
        texts( $server, qw(hostname ip site role state error flavor version source_address position gtids semi_sync) ),
        numbers( $server, qw(port lag delay) ),
        flags( $server, qw(is_writable is_receiving is_applying) ),
    };
}

1;
