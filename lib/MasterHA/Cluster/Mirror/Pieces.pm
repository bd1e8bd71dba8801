package MasterHA::Cluster::Mirror::Pieces;
use MasterHA::Class;

use Digest::MD5     ();
use Fcntl           qw(O_CREAT O_NOFOLLOW O_RDWR O_TRUNC);
use JSON::PP        ();
use MasterHA::Error qw(attempt error_kind error_text fail);
use MasterHA::Json  qw(decode_bytes);
use Types::Standard qw(Str);

# One spool, between the work dir and the hosts. A standby could not cut every piece again: the old master's host may
# be off by then, and feeding deletes relay logs.

use constant SILENCE_SECONDS => 30;

my $JSON = JSON::PP->new->latin1->canonical;

has hosts => ( is => 'ro', isa => 'MasterHA::Cluster::Mirror::Hosts', required => 1, handles => ['log'] );
has spool => ( is => 'ro', isa => Str, required => 1 );

sub upload ( $self, $piece ) {
    my $path      = $self->_state->path( spool => $self->spool, $piece->{name} );
    my %arguments = ( spool => $self->spool, %$piece{qw(name md5)}, description => $JSON->encode($piece) );
    my ( @requests, @errors, $kept );
    for my $config ( $self->hosts->configs ) {
        open my $file, '<:raw', $path or fail( "Cannot read $path: $!", kind => 'io' );
        push @errors,
            attempt { push @requests, $self->hosts->ask( $config, save_mirror_piece => \%arguments, from => $file ) };
    }
    for my $request (@requests) {
        push @errors, attempt { $request->result( timeout => SILENCE_SECONDS ); $kept++ };
    }
    my $why = join '; ', map { error_text($_) } grep { defined } @errors;
    fail( "No host could keep a copy of the rescued events ($why). Check SSH and remote_workdir, or set mirror_state=0",
        kind => 'io' )
        if !$kept;
    return length $why ? $self->log->warning("Not every host keeps a copy of the rescued events: $why") : ();
}

# $copies are the hosts' answers to load_mirror, by id.
sub upload_missing ( $self, $copies ) {
    my ( $state, $holders ) = ( $self->_state, $self->_holders($copies) );
    my @names = grep { !$holders->{$_} } map { /\A(.+)[.]json\z/ } $state->list( spool => $self->spool );
    $self->upload( $state->load( spool => $self->spool, "$_.json" ) ) for @names;
    return;
}

sub download_missing ( $self, $copies ) {
    my $holders = $self->_holders($copies);
    for my $name ( grep { !-e $self->_state->path( spool => $self->spool, "$_.json" ) } sort keys %$holders ) {
        my @problems;
        for my $config ( @{ $holders->{$name} } ) {
            my $error = attempt { $self->_download( $config, $name, $copies->{ $config->id }{pieces}{$name} ) } or last;
            die $error if error_kind($error) =~ /\A(?:disk|io)\z/;
            push @problems, error_text($error);
        }
        fail( 'Cannot fetch the events that another manager has rescued: ' . join( '; ', @problems ), kind => 'io' )
            if @problems == @{ $holders->{$name} };
    }
    return;
}

# By piece: the servers whose hosts have it.
sub _holders ( $self, $copies ) {
    my %holders;
    for my $config ( $self->hosts->configs ) {
        my $copy = $copies->{ $config->id };
        next if !$copy || !$copy->{state} || ( $copy->{state}{spool} // q{} ) ne $self->spool;
        push @{ $holders{$_} }, $config for keys %{ $copy->{pieces} };
    }
    return \%holders;
}

sub _download ( $self, $config, $name, $description ) {
    my $piece =
        eval { decode_bytes($description) } // fail( $config->label . ": the description of $name is damaged" );
    my $path = $self->_state->directory( spool => $self->spool ) . "/$name";
    sysopen my $file, $path, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW, oct 600
        or fail( "Cannot write $path: $!", kind => 'disk' );
    $self->hosts->ask( $config, load_mirror_piece => { spool => $self->spool, name => $name }, into => $file )
        ->result( timeout => SILENCE_SECONDS );
    $file->sync and seek $file, 0, 0 or fail( "Cannot write $path: $!", kind => 'disk' );
    fail( $config->label . ": its copy of $name is damaged" )
        if Digest::MD5->new->addfile($file)->hexdigest ne $piece->{md5};
    return $self->_state->save( $piece, spool => $self->spool, "$name.json" );
}

sub _state ($self) {
    return $self->hosts->cluster->state;
}

1;
