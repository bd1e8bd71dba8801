package MasterHA::Report::View;
use MasterHA::Class;

use Fcntl                   qw(O_CREAT O_NOFOLLOW O_TRUNC O_WRONLY);
use JSON::PP                ();
use MasterHA::Error         qw(attempt fail);
use MasterHA::Node::Process qw(is_running process_identity);
use Time::HiRes             ();
use Types::Standard         qw(HashRef InstanceOf);

# APP.state/view.json: what the running manager sees, for other processes. docs/daemon.md lists the fields.
# The file's modification time is that of the last good ping, so a ping costs one system call and no write.

use constant { FILE => 'view.json', STALE_SECONDS => 10 };

my $JSON = JSON::PP->new->latin1->canonical->allow_nonref;

has state => ( is => 'ro', isa => InstanceOf ['MasterHA::State'], required => 1 );
has path => ( is => 'lazy', builder => sub ($self) { $self->state->path(FILE) } );

# Each field as JSON, so that a change of status in mid-failover encodes nothing else.
has _fields                   => ( is => 'lazy', isa => HashRef );
has [qw(_is_written _writer)] => ( is => 'rw' );

sub read ($self) {
    my $before = ( Time::HiRes::lstat( $self->path ) )[9];
    my $view   = $self->state->load(FILE) or return undef;

    # Taken before the content, so that a newer ping never vouches for an older master.
    $view->{pinged_at}     = $before || undef;
    $view->{stale_at}      = $view->{pinged_at} && $view->{pinged_at} + $view->{stale_after};
    $view->{is_running}    = is_running( delete $view->{process} );
    $view->{is_stale}      = $view->{is_running} && _is_recent($view)        ? 0 : 1;
    $view->{can_fail_over} = $view->{is_running} && !@{ $view->{obstacles} } ? 1 : 0;
    $view->{handicaps} //= [];
    $view->{readiness} = !$view->{can_fail_over} ? 'no' : @{ $view->{handicaps} } ? 'degraded' : 'yes';

    my ($master)     = grep { $_->{id} eq ( $view->{master} // q{} ) } @{ $view->{servers} };
    my $takes_writes = $master && $master->{state} eq 'alive' && $master->{is_writable};
    $view->{writer} = $takes_writes && !$view->{is_stale} ? $master->{id} : undef;
    return $view;
}

# Never dies: a full disk must not end the monitoring.
sub update ( $self, %fields ) {
    my ( $known, $has_changed ) = ( $self->_fields );
    for my $name ( keys %fields ) {
        my $json = $JSON->encode( $fields{$name} );
        $has_changed ||= $json ne ( $known->{$name} // q{} );
        $known->{$name} = $json;
    }
    return $has_changed || !$self->_is_written ? $self->_write : undef;
}

# The master has answered just now. A forked child may call this too, but never writes.
sub touch ($self) {
    return if $self->_is_written && utime undef, undef, $self->path;
    return if ( $self->_writer // 0 ) != $$;
    $self->_write;
    return utime undef, undef, $self->path;
}

sub remove ($self) {
    unlink $self->path if $self->_is_written && $self->_writer == $$;
    return $self->_is_written(0);
}

# A clock that was set back must not keep a view fresh.
sub _is_recent ($view) {
    return $view->{pinged_at} && abs( Time::HiRes::time() - $view->{pinged_at} ) <= $view->{stale_after};
}

sub _build__fields ($self) {
    my %fields = (
        format      => 1,
        app         => $self->state->app,
        pid         => 0 + $$,
        process     => process_identity($$),
        status      => 'INITIALIZING_MONITOR',
        stale_after => STALE_SECONDS,
        ( map { $_ => undef } qw(master paused checked_at ping_interval) ),
        ( map { $_ => [] } qw(servers obstacles handicaps warnings alarms) ),
    );
    return { map { $_ => $JSON->encode( $fields{$_} ) } keys %fields };
}

# No view is better than an old one that the pings keep fresh.
sub _write ($self) {
    my ( $path, $is_ours ) = ( $self->path );
    my $pinged_at = $self->_is_written ? ( Time::HiRes::lstat($path) )[9] // 0 : 0;
    my $error     = attempt { $is_ours = $self->state->directory; $self->_replace($pinged_at) };
    unlink $path, "$path.new" if $error && $is_ours;
    $self->_writer($$);
    return $self->_is_written( !$error );
}

# Not synced: after a crash of the host the file means nothing anyway.
sub _replace ( $self, $pinged_at ) {
    my ( $path, $fields ) = ( $self->path, $self->_fields );
    my $text = "{\n" . join( ",\n", map { qq{"$_":$fields->{$_}} } sort keys %$fields ) . "\n}\n";
    local $SIG{XFSZ} = 'IGNORE';
    my $file;
    return
           if sysopen( $file, "$path.new", O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, oct 600 )
        && ( syswrite( $file, $text ) // 0 ) == length $text
        && close($file)
        && Time::HiRes::utime( $pinged_at, $pinged_at, "$path.new" )
        && rename "$path.new", $path;
    fail( "Cannot write $path: $!", kind => 'io' );
}

1;
