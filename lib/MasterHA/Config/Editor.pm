package MasterHA::Config::Editor;
use MasterHA::Class;
use re '/a';

# Adds and removes sections of a config file, and leaves every other byte as it was.

use Cwd        qw(realpath);
use List::Util qw(any pairs uniq);
use MasterHA::Config::Document;
use MasterHA::Config::LockedFile;
use MasterHA::Config::Reader;
use MasterHA::Error qw(fail);
use Types::Standard qw(Str);

use constant DOCUMENT => 'MasterHA::Config::Document';

has path => ( is => 'ro', isa => Str, required => 1 );

# Where set_aside keeps sections. They may hold passwords, so it has the config's owner and mode.
sub aside_path ($self) {
    return ( realpath( $self->path ) // $self->path ) . '.removed';
}

# Undef if nothing is set aside. A section can name a hook, so a file that somebody else put there is refused.
sub existing_aside_path ($self) {
    my $path  = $self->aside_path;
    my $owner = ( lstat $path )[4] // return undef;
    fail("$path is not a plain file with the same owner as the config file. Look at it, then remove it.")
        if !-f _ || $owner != ( stat $self->path )[4] && $owner != $>;
    return $path;
}

sub section_text ( $self, $name ) {
    return _section_text( $name, DOCUMENT->read( $self->path )->lines->@* );
}

# The settings are a flat list of keys and values. Returns warnings about them.
sub add_section ( $self, $name, $settings ) {
    my $reader  = MasterHA::Config::Reader->new;
    my $section = { name => DOCUMENT->section_name($name) };
    my $where   = "Cannot add [$name] to " . $self->path;
    $reader->error( $where, 'A section name is "server" or "binlog" and then a number or a word, without blanks.' )
        if !$reader->is_server_section( $section->{name} ) || $name =~ /[\[\]=\s\0-\x1f]/;

    my $text = "[$name]\n";
    for my $setting ( pairs @$settings ) {
        my ( $key, $value ) = @$setting;
        $reader->error( $where, qq{$key has a line break or " ; ", which a config file cannot hold.} )
            if $value =~ /[\r\n]|\s;\s./;
        $reader->set( $section, $key, $value, $where );
        $text .= $value =~ /\A\s|\s\z/ ? qq{$key="$value"\n} : "$key=$value\n";
    }
    $reader->fail_on_errors;
    _append( $self->_lock, $text );
    return map { s/\ACannot add (\S+) to /$1 in /r } $reader->warnings->@*;
}

# Like delete_section, but restore can bring the section back.
sub set_aside ( $self, $name ) {
    return $self->delete_section( $name, is_kept => 1 );
}

# Returns the removed text, or undef if there is no such section.
sub delete_section ( $self, $name, %how ) {
    my $file  = $self->_lock;
    my @lines = $file->document->lines->@*;
    my $text  = _section_text( $name, @lines ) // return undef;
    $file->write_companion( $self->aside_path, _joined( _without( $name, $self->_aside_lines ), $text, "\n" ) )
        if $how{is_kept};
    $file->replace( _without( $name, @lines ) );
    return $text;
}

# Undoes set_aside. Returns the section's text, or undef if it was not kept or is in the file already.
sub restore ( $self, $name ) {
    my $file = $self->_lock;
    return undef if defined _section_text( $name, $file->document->lines->@* );
    my @aside = $self->_aside_lines;
    my $text  = _section_text( $name, @aside ) // return undef;
    _append( $file, $text );

    my $rest = _without( $name, @aside );
    if ( $rest =~ /\S/ ) { $file->write_companion( $self->aside_path, $rest ) }
    else                 { unlink $self->aside_path }
    return $text;
}

sub _lock ($self) {
    return MasterHA::Config::LockedFile->new( path => $self->path );
}

sub _aside_lines ($self) {
    my $path = $self->existing_aside_path // return;
    return DOCUMENT->read($path)->lines->@*;
}

# Refuses a section that the file already has.
sub _append ( $file, $text ) {
    my @lines = $file->document->lines->@*;
    my @added = DOCUMENT->parse($text);
    for my $name ( uniq map { $_->{section} // () } @added ) {
        fail( "Entry $name already exists in " . $file->path . '. Delete it first, or choose another name.',
            kind => 'exists' )
            if _section_lines( $name, @lines );
    }
    my $end = $file->document->line_end;
    $file->replace( _joined( _text(@lines), join( '', map { $_->{text} . $end } @added ), $end ) );
    return;
}

# From each of its headers to the last setting below. Comments after that may be about the next section.
sub _section_lines ( $name, @lines ) {
    $name = DOCUMENT->section_name($name);
    my ( @section, @pending );
    for my $line ( grep { ( $_->{section} // '' ) eq $name } @lines ) {
        @pending = () if $line->{is_header};
        push @pending, $line;
        push @section, splice @pending if any { defined $line->{$_} } qw(is_header key problem);
    }
    return @section;
}

sub _section_text ( $name, @lines ) {
    my @section = _section_lines( $name, @lines ) or return undef;
    return join '', map { "$_->{text}\n" } @section;
}

sub _without ( $name, @lines ) {
    my %is_gone  = map { $_->{number} => 1 } _section_lines( $name, @lines );
    my %is_blank = map { $_->{number} => 1 } grep { $_->{text} !~ /\S/ } @lines;

    # One of the blank lines around the section goes with it.
    my @kept;
    for my $line (@lines) {
        my $next = $line->{number} + 1;
        if    ( !$is_gone{ $line->{number} } ) { push @kept, $line }
        elsif ( @kept && $is_blank{ $kept[-1]{number} } && ( $is_blank{$next} || $next > @lines ) ) { pop @kept }
    }
    return _text(@kept);
}

sub _joined ( $before, $after, $end ) {
    return $after if $before eq '';
    $before .= $end if $before !~ /[\r\n]\z/;
    $before .= $end if $before !~ /\Q$end$end\E\z/;
    return $before . $after;
}

sub _text (@lines) {
    return join '', map { $_->{text} . $_->{end} } @lines;
}

1;
